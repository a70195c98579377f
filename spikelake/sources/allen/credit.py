"""The terms and citations that are stored with the Allen Institute's data."""

TERMS = (
    "Allen Institute Terms of Use: research and other non-commercial use, with citation. "
    "https://alleninstitute.org/legal/terms-use"
)
NEUROPIXELS = (
    "Siegle, Jia et al. (2021). Survey of spiking in the mouse visual system reveals functional "
    "hierarchy. Nature 592:86-92."
)
TWO_PHOTON = "de Vries et al. (2020). Nature Neuroscience 23:138-151."
VISUAL_BEHAVIOR = "Allen Institute for Brain Science. Visual Behavior Neuropixels data set."
