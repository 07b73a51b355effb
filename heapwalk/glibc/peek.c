/* Small reads tend to fall near each other, and each would otherwise cost two system calls. */
#include "heapwalk/glibc/glibc.h"

static const uint8_t *page_at(const struct glibc *glibc, uint64_t address)
{
	struct recent_page *page = &glibc->recent_pages[address / PAGE % RECENT_PAGES];

	if (page->address != address)
		page->address =
			target_read_all(glibc->target, address, page->bytes, PAGE) ? address : 0;
	return page->address ? page->bytes : NULL;
}

bool peek(const struct glibc *glibc, uint64_t address, void *buffer, size_t size)
{
	const uint8_t *page =
		address % PAGE + size <= PAGE ? page_at(glibc, align_down(address, PAGE)) : NULL;

	/* A damaged core may hold only part of a page. */
	if (!page)
		return target_read_all(glibc->target, address, buffer, size);
	memcpy(buffer, page + address % PAGE, size);
	return true;
}
