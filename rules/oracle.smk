# In: a source model and prompts, or tokens that someone published.
# Out: greedy fp32 reference tokens in results/oracle.


rule oracle:
    input:
        job=f"{BATCHES}/{{batch}}/oracle/{{name}}.json",
    output:
        f"{BATCHES}/{{batch}}/oracle/{{name}}.done",
    log:
        f"{JOB_LOGS}/{{batch}}/oracle/{{name}}.log",
    threads: pipeline.threads("oracle")
    resources:
        **pipeline.resources("oracle"),
    params:
        kvcliff=pipeline.kvcliff,
        what=pipeline.message("oracle"),
    message:
        "{params.what}"
    shell:
        "{params.kvcliff} step oracle {input.job:q} 2>&1 | tee {log:q} >&2 2>/dev/null"
