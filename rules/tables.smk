# In: the whole ledger and the oracle.
# Out: the verdict tables, metrics and report in results/.


rule tables:
    input:
        job=f"{BATCHES}/{{batch}}/tables/{{name}}.json",
        earlier=pipeline.after("tables"),
    output:
        f"{BATCHES}/{{batch}}/tables/{{name}}.done",
    log:
        f"{BATCHES}/{{batch}}/tables/{{name}}.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        step=pipeline.step,
        what=pipeline.message("tables"),
    message:
        "{params.what}"
    shell:
        "{params.step} tables {wildcards.batch:q} {wildcards.name:q} 2>&1 | tee {log:q} >&2 2>/dev/null"


# For a rule or a command line that asks for a table by name. The job's file is always the newer.
rule named_table:
    input:
        job=pipeline.batch.spec("tables/all"),
        written=pipeline.tables,
    output:
        update("results/{table,verdicts\\.(csv|json|md)|metrics\\.json|report\\.html}"),
    log:
        f"{BATCHES}/{pipeline.batch.id}/{{table}}.log",
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        "touch -c {output:q} 2>{log:q}"
