/* The floor for reading a history: parses each line with jansson, and prints how many. */
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
	FILE *file = argc == 2 ? fopen(argv[1], "r") : NULL;
	char *line = NULL;
	size_t capacity = 0, count = 0;

	if (!file)
		return EXIT_FAILURE;
	for (ssize_t length; (length = getline(&line, &capacity, file)) > 0;) {
		json_t *json = json_loadb(line, (size_t)length, 0, NULL);

		count += json != NULL;
		json_decref(json);
	}
	free(line);
	fclose(file);
	printf("%zu\n", count);
	return EXIT_SUCCESS;
}
