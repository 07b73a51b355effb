/* An object with bases and with members from the standard library, to which no global leads. */
#include <atomic>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tests/targets/truth.h"

struct Fitting {
	virtual ~Fitting() = default;
	int bore = 15; /* NOLINT(misc-non-private-member-variables-in-classes) */
};

struct Tagged {
	long tag = -7;
};

enum class State : unsigned char {
	shut,
	open = 200
};

struct Valve : Fitting, Tagged {
	static int made;
	State state = State::open;
	std::string name = "tap";
	std::string maker = std::string("long enough for the heap\0and on", 31);
	std::wstring wide = L"robinet \u00e0 eau";
	std::u16string halves = u"tap";
	std::vector<int> flows = { 4, 5, 6 };
	std::unique_ptr<Tagged> spare = std::make_unique<Tagged>();
	std::atomic<int> turns = { 9 };
	std::map<int, double> limits = { { 1, 0.5 } };
};

Valve *kept;

static void set_up()
{
	Valve *lost = new Valve;

	kept = new Valve;
	truth_fact("lost", (long)lost);
	truth_fact("spare", (long)lost->spare.get());
	truth_fact("flows", (long)kept->flows.data());
	truth_fact("limit", (long)&*kept->limits.begin());
}

int main()
{
	truth_serve(set_up, nullptr);
}
