# What relight::cuda links. The installed package includes this file too.
find_package(CUDAToolkit REQUIRED)
