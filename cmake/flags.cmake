# Warnings and sanitizers, for every target.

add_compile_definitions(_GNU_SOURCE)

set(c_flags -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat-security -Wvla)
set(cuda_flags -Xcompiler=-Wall,-Wextra)
if(VRAMP_WERROR)
    list(APPEND c_flags -Werror)
    list(APPEND cuda_flags -Werror=all-warnings -Xcompiler=-Werror)
endif()

if(VRAMP_SANITIZE)
    if(NOT VRAMP_SANITIZE MATCHES "^(address|undefined|address,undefined|thread)$")
        message(FATAL_ERROR
            "VRAMP_SANITIZE is \"${VRAMP_SANITIZE}\"; use address,undefined or thread")
    endif()
    # UBSan would otherwise print, carry on, and let the test pass.
    list(APPEND c_flags -fsanitize=${VRAMP_SANITIZE} -fno-sanitize-recover=all
        -fno-omit-frame-pointer -UNDEBUG)
    add_link_options(-fsanitize=${VRAMP_SANITIZE})
endif()

add_compile_options("$<$<COMPILE_LANGUAGE:C>:${c_flags}>"
    "$<$<COMPILE_LANGUAGE:CUDA>:${cuda_flags}>")
