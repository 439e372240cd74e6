# `dvc exp show` fails if a param and a dependency have the same name, as `recordings` does by default.
# DVC prefixes a param's column with its file name if two files define it, which makes the names unique.
recordings: null
