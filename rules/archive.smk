# In: results/ as the last run left it. Out: results/archives/BUILD.zip for each OS build, tracked by DVC.
# It runs no cell. It declares no output, since Snakemake would delete files that DVC tracks.


rule archives:
    log:
        f"{JOB_LOGS}/archives.log",
    localrule: True
    params:
        python=sys.executable,
    message:
        "Archive each OS build"
    shell:
        "({params.python:q} -P -m kvcliff archive --each-build"
        " && {params.python:q} -P -m dvc add --quiet results/archives/*.zip) 2>&1 | tee {log:q} >&2"
