"""Photographs with the tags that drones write."""

import numpy as np
from PIL import ExifTags, Image
from PIL.ExifTags import GPS, Base

TO_STORED = {
    1: lambda image: image,
    2: np.fliplr,
    3: lambda image: image[::-1, ::-1],
    4: np.flipud,
    5: lambda image: image.swapaxes(0, 1),
    6: np.rot90,
    7: lambda image: image[::-1, ::-1].swapaxes(0, 1),
    8: lambda image: np.rot90(image, -1),
}


def attributes(prefix, **values):
    given = " ".join(f'{prefix}:{name}="{value}"' for name, value in values.items())
    return f"<rdf:Description {given}/>"


def elements(prefix, **values):
    return "".join(f"<{prefix}:{name}>{value}</{prefix}:{name}>" for name, value in values.items())


def dji(height=80, yaw=0, pitch=-90, roll=0):
    angles = {"GimbalYawDegree": yaw, "GimbalPitchDegree": pitch, "GimbalRollDegree": roll}
    angles |= {"RelativeAltitude": height, "FlightYawDegree": 77, "FlightPitchDegree": -20}
    return attributes("drone-dji", **{name: f"{value:+.2f}" for name, value in angles.items()})


def write_photo(path, image, xmp="", position=None, orientation=1, **tags):
    """`image` is (row, column, band), as shown. At 80 m, the lens gives pixels of 0.125 m."""
    exif = Image.Exif()
    exif[Base.Orientation] = orientation
    lens = {"FocalLength": 6.4, "FocalPlaneXResolution": 100.0, "FocalPlaneResolutionUnit": 4}
    given = {Base[name]: value for name, value in (lens | tags).items() if value is not None}
    exif.get_ifd(ExifTags.IFD.Exif).update(given)
    if position:
        east, north = (
            (float(int(size)), float(int(size * 60) % 60), round(size * 3600 % 60, 4))
            for size in map(abs, position)
        )
        exif.get_ifd(ExifTags.IFD.GPSInfo).update(
            {
                GPS.GPSLongitude: east,
                GPS.GPSLongitudeRef: "EW"[int(position[0] < 0)],
                GPS.GPSLatitude: north,
                GPS.GPSLatitudeRef: "NS"[int(position[1] < 0)],
            }
        )
    packet = f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF>{xmp}</rdf:RDF></x:xmpmeta>'
    stored = Image.fromarray(np.ascontiguousarray(TO_STORED[orientation](image)))
    stored.save(path, exif=exif, xmp=packet.encode(), quality=95)
    return path
