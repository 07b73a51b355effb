/* What turnover.c loads between two scans. */
void *plugin_state;
