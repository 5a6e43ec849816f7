app: ../app.cpp
	$(CXX) -std=c++20 $< -o $@ $$(pkg-config --cflags --libs spancl)

compiled_app: ../app.cpp
	$(CXX) -std=c++20 -DSPANCL_SEPARATE_COMPILATION $< $$(pkg-config --variable=compiled_source spancl) \
	  -o $@ $$(pkg-config --cflags --libs spancl)
