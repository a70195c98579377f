"""The comparison and the explanations of Schneider et al. (2023), written to a folder."""
