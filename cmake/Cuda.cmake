# Sets TESSERA_WITH_CUDA, and enables the language, when the toolkit is found.
set(TESSERA_WITH_CUDA OFF)
