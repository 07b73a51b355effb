/* A map server whose cache never hits, because of its key: see serve(). */
#include "demo.h"

enum {
	BACKLOG = 20000,
	BUCKETS = 4096,
	TILE_BYTES = 2000,
	TILES = 100
};

struct entry {
	struct entry *next;
	char *key;
	unsigned char *image;
	unsigned hits;
};

static struct {
	struct entry **buckets;
	size_t count;
} tile_cache;

static struct entry **bucket_of(const char *key)
{
	size_t hash = 0;

	for (; *key; key++)
		hash = hash * 31 + (unsigned char)*key;
	return &tile_cache.buckets[hash % BUCKETS];
}

static struct entry *cache_get(const char *key)
{
	struct entry **bucket = bucket_of(key), *entry;

	for (entry = *bucket; entry; entry = entry->next) {
		if (strcmp(entry->key, key) == 0) {
			entry->hits++;
			return entry;
		}
	}
	entry = zeroed(sizeof(*entry));
	entry->next = *bucket;
	entry->key = strdup(key);
	entry->image = memset(zeroed(TILE_BYTES), 0xee, TILE_BYTES);
	tile_cache.count++;
	return *bucket = entry;
}

static void serve(unsigned request)
{
	char url[64];

	snprintf(url, sizeof(url), "/tile/%u.png?request=%u", request % TILES, request);
	cache_get(url); /* The bug: the query is part of the key. */
}

int main(void)
{
	tile_cache.buckets = zeroed(BUCKETS * sizeof(struct entry *));
	for (unsigned request = 1;; request++) {
		serve(request);
		if (request == BACKLOG)
			announce("tiles: serving");
		if (request >= BACKLOG)
			usleep(10 * 1000);
	}
}
