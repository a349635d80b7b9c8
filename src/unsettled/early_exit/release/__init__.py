"""Reading the public release of Mo, Zhao and Geng (arXiv:2609.09989) into the store."""
