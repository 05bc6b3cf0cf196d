# Splits the header that flatc wrote into a header and a source file.
#
#   cmake -DINPUT=FILE -DOUTPUT=PATH_WITHOUT_SUFFIX -P split_schema.cmake
#
# flatc declares its object API with each table, and defines all of it inline further down. Every file that included
# those definitions would instantiate their templates, so they go to the source file.

file(READ ${INPUT} text)
string(REGEX MATCH "\nnamespace [a-z_]+ {(\nnamespace [a-z_]+ {)*" opening "${text}")
string(REGEX REPLACE "[^\n]+" "}" closing "${opening}")

# They start with the first member function that is defined outside its class. They end where the root table's
# helpers start, or else with the namespace.
string(REGEX MATCH "\ninline [^(\n]*::[A-Za-z0-9_=]+\\(" first "${text}")
string(FIND "${text}" "${first}" start)
string(SUBSTRING "${text}" 0 ${start} declarations)
string(SUBSTRING "${text}" ${start} -1 text)
string(REGEX MATCH "\ninline const [^ ]+ \\*Get|\n}  // namespace" last "${text}")
string(FIND "${text}" "${last}" end)
string(SUBSTRING "${text}" 0 ${end} definitions)
string(SUBSTRING "${text}" ${end} -1 helpers)
if(NOT first OR NOT last)
  message(FATAL_ERROR "This flatc lays out ${INPUT} in an unknown way. Use FlatBuffers 2.0.")
endif()

string(REPLACE "\ninline " "\n" definitions "${definitions}")
get_filename_component(name ${OUTPUT} NAME)
file(WRITE ${OUTPUT}.h "${declarations}${helpers}")
file(WRITE ${OUTPUT}.cpp "#include <${name}.h>\n${opening}\n${definitions}${closing}\n")
