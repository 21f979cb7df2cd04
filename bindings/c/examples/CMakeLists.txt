cmake_minimum_required(VERSION 3.16)
project(allfold_examples C CXX)

find_package(allfold 0.1 REQUIRED)
option(STATIC "Link allfold statically" OFF)
link_libraries($<IF:$<BOOL:${STATIC}>,allfold::allfold_static,allfold::allfold>)

add_executable(average average.c)
add_executable(histogram histogram.cpp)
target_compile_features(histogram PRIVATE cxx_std_17)
