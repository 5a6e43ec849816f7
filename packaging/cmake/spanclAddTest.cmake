# spancl_add_test(NAME name RANKS n [MPIRUN] [TIMEOUT seconds] COMMAND program [argument...])
#
# Registers a test that runs `n` ranks of a program, or of an executable target, under spancl-launch.
function(spancl_add_test)
  cmake_parse_arguments(PARSE_ARGV 0 arg MPIRUN "NAME;RANKS;TIMEOUT" COMMAND)
  if(NOT DEFINED arg_NAME OR NOT DEFINED arg_COMMAND OR NOT arg_RANKS MATCHES "^[1-9][0-9]*$"
     OR DEFINED arg_UNPARSED_ARGUMENTS OR DEFINED arg_KEYWORDS_MISSING_VALUES)
    message(FATAL_ERROR "spancl_add_test takes NAME name RANKS n [MPIRUN] [TIMEOUT seconds] "
                        "COMMAND program [argument...], where n is at least 1")
  endif()
  if(NOT TARGET spancl::simulator)
    message(FATAL_ERROR "spancl_add_test needs the simulator. Build or install spancl with "
                        "-DSPANCL_BUILD_SIMULATOR=ON, or with -Dsimulator=true under Meson.")
  endif()

  get_target_property(launcher spancl::simulator SPANCL_LAUNCHER)
  set(options --ranks ${arg_RANKS})
  if(arg_MPIRUN)
    list(APPEND options --mpirun)
  endif()
  if(DEFINED arg_TIMEOUT)
    list(APPEND options --timeout ${arg_TIMEOUT})
  endif()
  list(GET arg_COMMAND 0 program)
  if(TARGET "${program}")
    # Unlike list(), this leaves the escaped semicolons in the arguments alone.
    string(LENGTH "${program}" length)
    string(SUBSTRING "${arg_COMMAND}" ${length} -1 arguments)
    set(arg_COMMAND "$<TARGET_FILE:${program}>${arguments}")
  endif()
  add_test(NAME "${arg_NAME}" COMMAND "${launcher}" ${options} -- ${arg_COMMAND})

  # Nothing links the simulator, so under EXCLUDE_FROM_ALL nothing else would build it.
  if(TARGET spancl_sim AND NOT TARGET spancl_test_needs)
    add_custom_target(spancl_test_needs ALL)
    add_dependencies(spancl_test_needs spancl_sim)
  endif()
endfunction()
