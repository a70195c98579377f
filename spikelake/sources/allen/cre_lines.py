"""What a mouse's Cre line says about the cells that it marks."""

INHIBITORY = {"Pvalb-IRES-Cre": "PV", "Sst-IRES-Cre": "SST", "Vip-IRES-Cre": "VIP"}
# The groups by layer and target of Harris et al. (2019), as the cell-typing paper pools them.
PROJECTION_GROUPS = {
    "Cux2-CreERT2": "L2/3 IT",
    "Nr5a1-Cre": "L4/5 IT",
    "Rorb-IRES2-Cre": "L4/5 IT",
    "Scnn1a-Tg3-Cre": "L4/5 IT",
    "Rbp4-Cre_KL100": "L5 IT/PT",
    "Tlx3-Cre_PL56": "L5 IT/PT",
    "Ntsr1-Cre_GN220": "L6 CT",
}
EXCITATORY = [*PROJECTION_GROUPS, "Fezf2-CreER", "Emx1-IRES-Cre", "Slc17a7-IRES2-Cre"]
CELL_CLASSES = {**INHIBITORY, **dict.fromkeys(EXCITATORY, "E")}


def cre_line(genotype: str | None) -> str | None:
    """Return the Cre driver of a genotype, without its alleles.

    >>> cre_line("Camk2a-tTA/wt;Cux2-CreERT2/Cux2-CreERT2"), cre_line("wt/wt")
    ('Cux2-CreERT2', None)
    """
    parts = (part.partition("/")[0].strip() for part in str(genotype).split(";"))
    return next((part for part in parts if "Cre" in part), None)


def labels_of(line: str | None) -> dict[str, str]:
    """Return the label in each scheme for a cell that a line marks.

    >>> labels_of("Sst-IRES-Cre")
    {'cre_line': 'Sst-IRES-Cre', 'cell_class': 'SST'}
    """
    schemes = {"cell_class": CELL_CLASSES, "projection_group": PROJECTION_GROUPS}
    known = {scheme: labels[line] for scheme, labels in schemes.items() if line in labels}
    return {"cre_line": line, **known} if line else {}
