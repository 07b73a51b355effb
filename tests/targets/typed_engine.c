/* The definition of a struct that typed.c only declares. */
#include <stddef.h>

struct piston {
	double bore, stroke, wear[8];
};

struct engine {
	long hours[6];
	struct piston *piston;
};

struct engine *engine_new(void *(*allocate)(const char *name, size_t size));

struct engine *engine_new(void *(*allocate)(const char *name, size_t size))
{
	struct engine *engine = allocate("engine", sizeof(*engine));

	engine->piston = allocate("piston", sizeof(*engine->piston));
	return engine;
}
