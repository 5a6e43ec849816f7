// The one file of a program that compiles the library's cold code.

#include <spancl/src.hpp>
