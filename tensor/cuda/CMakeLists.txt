tessera_objects(cuda absent.cc)
tessera_include(tessera cuda)
