# In: the ledger's outputs that the oracle has not seen.
# Out: their scores in results/oracle.


rule score:
    input:
        job=f"{BATCHES}/{{batch}}/score/{{name}}.json",
        earlier=pipeline.after("score"),
    output:
        f"{BATCHES}/{{batch}}/score/{{name}}.done",
    log:
        f"{JOB_LOGS}/{{batch}}/score/{{name}}.log",
    threads: pipeline.threads("score")
    resources:
        **pipeline.resources("score"),
    params:
        kvcliff=pipeline.kvcliff,
        what=pipeline.message("score"),
    message:
        "{params.what}"
    shell:
        "{params.kvcliff} step score {input.job:q} 2>&1 | tee {log:q} >&2 2>/dev/null"
