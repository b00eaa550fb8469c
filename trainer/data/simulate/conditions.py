"""The field conditions that a simulated shaft can be filmed under."""

ANY = {
    "gloss": "wet patches that mirror the lamp",
    "dust": "lit specks in the air",
    "drips": "falling drops",
    "swing": "three times the cable's usual tilt, twist and sway",
    "text": "a burned-in title, depth counter and clock",
    "border": "black bars at both sides",
    "strut": "part of the rig in view",
    "stops": "a stop, and later a short reversal",
    "return": "the way back up as well",
    "uncalibrated": "no cameras.json",
    "depth": "16-bit depth frames that read 1% long",
}
SINGLE = {
    "fisheye": "a round picture with a black rim",
    "interlaced": "two fields in each frame",
    "rotated": "stored on its side, with a rotation tag",
    "variable-rate": "uneven frame times",
}
RIG = {
    "unsynced": "each camera has its own stamps",
    "rig-calibration": "cameras.json also says where each camera sits",
}
CONDITIONS = ANY | SINGLE | RIG
