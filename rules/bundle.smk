# In: a model's pinned origin and recipe.
# Out: the checked folder that runners load, and results/pins.


rule bundle:
    input:
        job=f"{BATCHES}/{{batch}}/bundle/{{name}}.json",
    output:
        f"{BATCHES}/{{batch}}/bundle/{{name}}.done",
    log:
        f"{BATCHES}/{{batch}}/bundle/{{name}}.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: pipeline.threads("bundle")
    resources:
        **pipeline.resources("bundle"),
    params:
        step=pipeline.step,
        what=pipeline.message("bundle"),
    message:
        "{params.what}"
    shell:
        "{params.step} bundle {wildcards.batch:q} {wildcards.name:q} 2>&1 | tee {log:q} >&2 2>/dev/null"
