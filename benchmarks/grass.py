"""The peers of `landcover` and `texture --method glcm` in GRASS GIS, with import and export."""

from pathlib import Path

MAXLIK = """
r.in.gdal -k "$1" output=b; r.in.gdal -k "$2" output=h; r.in.gdal "$3" output=t
g.region raster=b.1
i.group group=g subgroup=s input=b.1,b.2,b.3,b.4,h.1,h.2
i.gensig trainingmap=t group=g subgroup=s signaturefile=sig
i.maxlik group=g subgroup=s signaturefile=sig output=c
r.out.gdal -c input=c output="$4" createopt=COMPRESS=DEFLATE
"""
WINDOW = 9
TEXTURE = f"""
r.in.gdal "$1" band=1 output=b
g.region raster=b
r.texture input=b output=x size={WINDOW} method=contrast,asm,entr
i.group group=g input=x_Contr,x_ASM,x_Entr
r.out.gdal -c -f input=g output="$4" type=Float32
"""


def in_grass(script: str, files: list[Path]) -> list[object]:
    """The command for an image, its heights and its labels. The output's name is to follow."""
    script = "export GRASS_VERBOSE=0 GRASS_OVERWRITE=1" + script
    return ["grass", "--tmp-location", files[0], "--exec", "bash", "-ec", script, "-", *files]
