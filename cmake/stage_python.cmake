# cmake -DSOURCE=checkout -DLIBRARY=file -DSONAME=name -DMETER=file -DPACKAGE=folder -P stage_python.cmake
# Makes PACKAGE hold the Python package and nothing else. It gets copies, since a wheel holds no
# links and a build folder may be moved. Only files that differ are written.
cmake_minimum_required(VERSION 3.18)

# Editors' locks and backups are left out too.
function(list_files result folder)
    file(GLOB_RECURSE files RELATIVE ${folder} ${folder}/*)
    list(FILTER files EXCLUDE REGEX "(^|/)(__pycache__/|\\.)|~$")
    set(${result} ${files} PARENT_SCOPE)
endfunction()

list_files(sources ${SOURCE}/python/vramp)
list_files(headers ${SOURCE}/include/vramp)
list(TRANSFORM headers PREPEND include/vramp/)

list_files(stale ${PACKAGE})
list(REMOVE_ITEM stale ${sources} ${headers} lib/${SONAME} lib/libvramp_numpy.so)
foreach(file IN LISTS stale)
    file(REMOVE ${PACKAGE}/${file})
endforeach()

foreach(file IN LISTS sources)
    configure_file(${SOURCE}/python/vramp/${file} ${PACKAGE}/${file} COPYONLY)
endforeach()
foreach(file IN LISTS headers)
    configure_file(${SOURCE}/${file} ${PACKAGE}/${file} COPYONLY)
endforeach()
configure_file(${LIBRARY} ${PACKAGE}/lib/${SONAME} COPYONLY)
configure_file(${METER} ${PACKAGE}/lib/libvramp_numpy.so COPYONLY)
