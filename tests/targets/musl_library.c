/* musl gives the rest of this page to malloc. */
int musl_library_data = 1;
