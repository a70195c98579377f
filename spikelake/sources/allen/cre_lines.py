"""What a mouse's Cre line says about the cells that it marks."""

INHIBITORY = {"Pvalb-IRES-Cre": "PV", "Sst-IRES-Cre": "SST", "Vip-IRES-Cre": "VIP"}


def cre_line(genotype: str | None) -> str | None:
    """Return the Cre driver of a genotype, without its alleles.

    >>> cre_line("Camk2a-tTA/wt;Cux2-CreERT2/Cux2-CreERT2"), cre_line("wt/wt")
    ('Cux2-CreERT2', None)
    """
    parts = (part.partition("/")[0].strip() for part in str(genotype).split(";"))
    return next((part for part in parts if "Cre" in part), None)
