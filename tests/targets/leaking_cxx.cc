// Leaks through operator new, and throws through it too. See leaking.c.
#include <new>

#include "tests/targets/truth.h"

namespace shop
{
struct Receipt {
	virtual ~Receipt() = default;

      private:
	[[maybe_unused]] long lines[9] = {};
};

NOINLINE void checkout()
{
	static void *volatile latest;

	latest = new Receipt;	 /* SITE object */
	latest = new long[50](); /* SITE array */
	REQUIRE(latest);
	latest = nullptr;
}

NOINLINE bool overreach()
{
	static volatile size_t too_much = SIZE_MAX / 4;

	try {
		char *volatile never = new char[too_much];
		delete[] never;
	} catch (const std::bad_alloc &) {
		return true;
	}
	return false;
}
} // namespace shop

static void obey(const char *command)
{
	static long caught;

	for (int i = 0; i < 5; i++) {
		caught += strcmp(command, "throw") == 0 && shop::overreach();
		shop::checkout();
		delete new shop::Receipt;
	}
	truth_fact("caught", caught);
}

int main()
{
	truth_serve(nullptr, obey);
}
