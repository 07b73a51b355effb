/* A label printer that crashes in free(), long after its fault: see address_parcel(). */
#include "demo.h"

enum {
	TOWN_LIMIT = 24
};

struct parcel {
	unsigned number, grams;
	char *town;
};

static struct parcel *van[5];

static void address_parcel(struct parcel *parcel, const char *town)
{
	/* NOLINTNEXTLINE(clang-analyzer-security.insecureAPI.strcpy): the bug. */
	strcpy(parcel->town, town);
}

static void unload_van(void)
{
	for (size_t i = COUNT(van); i--;) {
		free(van[i]->town);
		free(van[i]);
		van[i] = NULL;
	}
}

int main(void)
{
	static const char *const towns[COUNT(van)] = { "Bath", "Leeds",
						       "Sutton-under-Whitestonecliffe", "York",
						       "Ely" };

	for (unsigned i = 0; i < COUNT(van); i++) {
		van[i] = zeroed(sizeof(*van[i]));
		*van[i] = (struct parcel){ 7001 + i, 250 * (i + 1), zeroed(TOWN_LIMIT) };
	}
	for (size_t i = 0; i < COUNT(van); i++)
		address_parcel(van[i], towns[i]);
	unload_van();
}
