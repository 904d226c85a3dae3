# Snakemake reads this by itself.
keep-going: true  # one model's failure does not hold up the others
nolock: true  # kvcliff's own locks end with their holder, so a killed run needs no --unlock
drop-metadata: true  # receipts are never used twice
scheduler: greedy
scheduler-subsample: 64  # keeps each scheduling round's cost flat at thousands of cells
