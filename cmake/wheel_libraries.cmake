# Finds zlib and jansson for the wheel's command, as the targets wheel_z and wheel_jansson.
# There may be no pkg-config, so the compiler is asked, which also honours CFLAGS and LDFLAGS.

include(CheckSymbolExists)

# An archive comes before the shared library, so that the command runs where the library is absent.
function(vramp_find_wheel_library name header symbol)
    set(candidates -l:lib${name}.a -l${name})
    set(conda "$ENV{CONDA_PREFIX}")
    if(conda AND EXISTS ${conda}/include/${header})
        list(APPEND candidates ${conda}/lib/lib${name}.a ${conda}/lib/lib${name}.so)
    endif()

    set(CMAKE_REQUIRED_QUIET ON)
    foreach(library IN LISTS candidates)
        set(CMAKE_REQUIRED_LIBRARIES ${library})
        if(IS_ABSOLUTE ${library})
            set(CMAKE_REQUIRED_INCLUDES ${conda}/include)
        endif()
        unset(vramp_library_links CACHE)
        check_symbol_exists(${symbol} ${header} vramp_library_links)
        if(vramp_library_links)
            message(STATUS "The command links ${library}")
            add_library(wheel_${name} INTERFACE)
            target_include_directories(wheel_${name} SYSTEM INTERFACE ${CMAKE_REQUIRED_INCLUDES})
            target_link_libraries(wheel_${name} INTERFACE ${library})
            return()
        endif()
    endforeach()
endfunction()

vramp_find_wheel_library(z zlib.h gzopen)
vramp_find_wheel_library(jansson jansson.h json_pack)

set(missing "")
foreach(row "z;zlib;zlib1g-dev" "jansson;jansson;libjansson-dev")
    list(POP_FRONT row library name debian_package)
    if(NOT TARGET wheel_${library})
        list(APPEND missing ${name})
        string(APPEND for_debian " ${debian_package}")
        string(APPEND for_fedora " ${name}-devel")
        string(APPEND for_conda " ${name}")
    endif()
endforeach()
if(missing)
    list(JOIN missing " and " missing)
    message(FATAL_ERROR "vramp needs ${missing}, with headers. Install, then try again:\n"
        "  Debian, Ubuntu:  sudo apt-get install${for_debian}\n"
        "  Fedora:          sudo dnf install${for_fedora}\n"
        "  conda:           conda install -c conda-forge${for_conda}\n"
        "For a copy elsewhere, set CFLAGS=-I/its/include and LDFLAGS=-L/its/lib.")
endif()
