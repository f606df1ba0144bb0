# Usage: cmake -DSOURCE=checkout -DOUTPUT=folder -P public_headers.cmake
#
# Copies the headers that users see into OUTPUT/hashery: the three entry points under short names, and
# whatever they include under its own path. Each #include is changed to match, so that no folder as
# common as client/ or engine/ lands in a user's include path. OUTPUT.d lists what was read.
cmake_minimum_required(VERSION 3.25)

set(entry_points client/cpp/client.h engine/library/engine.h native/server.h)

function(installed_name result header)
  if(header IN_LIST entry_points)
    cmake_path(GET header FILENAME header)
  endif()
  set(${result} hashery/${header} PARENT_SCOPE)
endfunction()

file(GLOB_RECURSE stale ${OUTPUT}/*.h)
set(pending ${entry_points})
while(pending)
  list(POP_FRONT pending header)
  if(${SOURCE}/${header} IN_LIST copied)
    continue()
  endif()
  list(APPEND copied ${SOURCE}/${header})
  file(READ ${SOURCE}/${header} text)
  string(REGEX MATCHALL "#include \"(client|engine)/[^\"]+\"" lines "${text}")
  foreach(line IN LISTS lines)
    string(REGEX REPLACE ".*\"(.+)\"" "\\1" included "${line}")
    list(APPEND pending ${included})
    installed_name(name ${included})
    string(REPLACE "${line}" "#include \"${name}\"" text "${text}")
  endforeach()
  installed_name(name ${header})
  file(CONFIGURE OUTPUT ${OUTPUT}/${name} CONTENT "@text@" @ONLY)
  list(REMOVE_ITEM stale ${OUTPUT}/${name})
endwhile()
if(stale)
  file(REMOVE ${stale})
endif()

set(rule ${OUTPUT}.stamp: ${copied})
list(TRANSFORM rule REPLACE " " "\\\\ ")
list(JOIN rule " " rule)
file(WRITE ${OUTPUT}.d "${rule}\n")
file(TOUCH ${OUTPUT}.stamp)
