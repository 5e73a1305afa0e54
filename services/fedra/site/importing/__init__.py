"""How samples get into a site's store: imports, watched folders and an analyst's corrections."""
