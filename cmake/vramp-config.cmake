# find_package(vramp) defines vramp::vramp (shared) and vramp::vramp_static.
include(CMakeFindDependencyMacro)
# FindThreads refuses a project whose only language is CUDA, which can still link vramp::vramp.
if(CMAKE_C_COMPILER_LOADED OR CMAKE_CXX_COMPILER_LOADED)
    find_dependency(Threads)
endif()
include(${CMAKE_CURRENT_LIST_DIR}/vramp-targets.cmake)
