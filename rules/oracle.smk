# In: a source model and prompts.
# Out: greedy fp32 reference tokens in results/oracle.


rule oracle:
    input:
        job=f"{BATCHES}/{{batch}}/oracle/{{name}}.json",
    output:
        f"{BATCHES}/{{batch}}/oracle/{{name}}.done",
    log:
        f"{BATCHES}/{{batch}}/oracle/{{name}}.log",
    conda:
        ENVIRONMENT
    threads: pipeline.threads("oracle")
    resources:
        **pipeline.resources("oracle"),
    params:
        step=pipeline.step,
        what=pipeline.message("oracle"),
    message:
        "{params.what}"
    shell:
        "{params.step} oracle {wildcards.batch:q} {wildcards.name:q} 2>&1 | tee {log:q} >&2 2>/dev/null"
