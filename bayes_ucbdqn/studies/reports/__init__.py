"""From run folders and score files to statistics, tables, figures and a page. Nothing here needs torch."""
