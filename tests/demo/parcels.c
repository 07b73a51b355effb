/* A label printer that crashes in free(), long after its fault: see address_parcel(). */
#include "demo.h"

#define PARCELS 5
/* With its terminator. */
#define TOWN_LIMIT 24

struct parcel {
	unsigned number, grams;
	char *town;
};

static struct parcel *van[PARCELS];

static void address_parcel(struct parcel *parcel, const char *town)
{
	/* NOLINTNEXTLINE(clang-analyzer-security.insecureAPI.strcpy): the bug. */
	strcpy(parcel->town, town);
}

static void unload_van(void)
{
	for (size_t i = PARCELS; i--;) {
		free(van[i]->town);
		free(van[i]);
		van[i] = NULL;
	}
}

int main(void)
{
	static const char *const towns[PARCELS] = { "Bath", "Leeds",
						    "Sutton-under-Whitestonecliffe", "York",
						    "Ely" };

	for (unsigned i = 0; i < PARCELS; i++) {
		van[i] = zeroed(sizeof(*van[i]));
		*van[i] = (struct parcel){ 7001 + i, 250 * (i + 1), zeroed(TOWN_LIMIT) };
	}
	for (size_t i = 0; i < PARCELS; i++)
		address_parcel(van[i], towns[i]);
	unload_van();
}
