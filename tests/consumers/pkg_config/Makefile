app: ../app.cpp
	$(CXX) -std=c++20 $< -o $@ $$(pkg-config --cflags --libs spancl)
