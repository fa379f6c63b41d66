"""What a state is made of, and how it is declared to the core. It knows no framework."""
