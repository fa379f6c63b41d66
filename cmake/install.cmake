include(GNUInstallDirs)

set(programs relight relight-bench)
set_target_properties(${programs} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS ${programs})
install(PROGRAMS slurm/relight-requeue TYPE BIN)
install(DIRECTORY slurm/ DESTINATION ${CMAKE_INSTALL_DATADIR}/relight/slurm USE_SOURCE_PERMISSIONS
        PATTERN relight-requeue EXCLUDE)
