/* A global map that never erases. Its several words all lead to the same nodes. */
#include <string>
#include <unordered_map>

#include "truth.h"

namespace shop
{
std::unordered_map<int, std::string> sessions;
}

static void set_up()
{
	for (int id = 0; id < 5000; id++)
		shop::sessions[id].assign(100, 's');
}

int main()
{
	truth_serve(set_up, nullptr);
}
