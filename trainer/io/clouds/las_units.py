"""The length units that a LAS file's coordinate reference system (CRS) states, as WKT or as GeoTIFF keys."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from trainer.errors import InputError, reading
from trainer.io.clouds.cloud import CloudUnits, is_same_unit

# GeoTIFF key identifiers and values, from OGC 19-008r4.
MODEL_TYPE_KEY = 1024
GEODETIC_CRS_KEY = 2048
PROJECTED_CRS_KEY = 3072
LINEAR_UNIT_KEY = 3076
LINEAR_UNIT_SIZE_KEY = 3077
VERTICAL_CRS_KEY = 4096
VERTICAL_UNIT_KEY = 4099
GEOGRAPHIC_MODEL = 2
USER_DEFINED = 32767
DOUBLE_PARAMETERS_RECORD = 34736

MAX_PROJECTION_SCALE_ERROR = 0.002  # The default scale bound of a cloud. UTM stays within 0.001.


class Unit(NamedTuple):
    name: str
    length_mm: float


class AxisUnits(NamedTuple):
    horizontal: Unit | None = None
    vertical: Unit | None = None


def _create_geographic_error(path: Path) -> InputError:
    return InputError(f"The CRS of {path} is geographic: x and y are angles. Reproject the cloud to a metric grid.")


def _require_true_scale(path: Path, crs: Any, point: Float[np.ndarray, " 3"]) -> None:
    """Refuse a map projection that distorts lengths at `point`, as Web Mercator does away from the equator."""
    import pyproj

    horizontal_crs = crs.to_2d()
    try:
        projection = pyproj.Proj(horizontal_crs)
    except pyproj.exceptions.ProjError:
        return  # A placeholder projection, written only to state the unit.
    longitude, latitude = projection(point[0], point[1], inverse=True)
    area = horizontal_crs.area_of_use
    if area and not (area.west <= longitude <= area.east and area.south <= latitude <= area.north):
        return  # Local coordinates under a nominal CRS.
    factors = projection.get_factors(longitude, latitude)
    error = max(abs(factors.meridional_scale - 1), abs(factors.parallel_scale - 1))
    # Only a cylindrical projection is in use far from its line of true scale; elsewhere an area is needed to tell.
    is_georeferenced = area is not None or projection.name in ("merc", "webmerc", "eqc")
    if is_georeferenced and MAX_PROJECTION_SCALE_ERROR < error < np.inf:
        raise InputError(
            f"The CRS of {path}, {crs.name}, distorts lengths by {error:.1%} at the cloud's position. "
            "Reproject the cloud to a local grid or to UTM."
        )


def _get_crs_units(path: Path, crs: Any, point: Float[np.ndarray, " 3"]) -> AxisUnits:
    if crs.is_geographic:
        raise _create_geographic_error(path)
    if crs.is_projected:
        _require_true_scale(path, crs, point)
    units = {
        axis.direction in ("up", "down"): Unit(axis.unit_name, 1000 * axis.unit_conversion_factor)
        for axis in crs.axis_info
    }
    return AxisUnits(units.get(False), units.get(True))


def _get_geotiff_units(path: Path, directory: Any, doubles: list[float], point: Float[np.ndarray, " 3"]) -> AxisUnits:
    """A unit key overrides the unit of the EPSG system that it accompanies."""
    import pyproj

    keys = {
        key.id: doubles[key.value_offset] if key.tiff_tag_location == DOUBLE_PARAMETERS_RECORD else key.value_offset
        for key in directory.geo_keys
    }
    epsg_units = {
        int(unit.code): Unit(unit.name, 1000 * unit.conv_factor)
        for unit in pyproj.get_units_map("EPSG", "linear").values()
    }
    epsg_codes = {key: code for key, code in keys.items() if 0 < code < USER_DEFINED}
    if keys.get(MODEL_TYPE_KEY) == GEOGRAPHIC_MODEL and PROJECTED_CRS_KEY not in keys:
        raise _create_geographic_error(path)
    for key in (LINEAR_UNIT_KEY, VERTICAL_UNIT_KEY):
        if key in epsg_codes and keys[key] not in epsg_units:
            raise InputError(f"GeoTIFF key {key} of {path} is {keys[key]}, which is not an EPSG length unit.")
    horizontal = epsg_units.get(keys.get(LINEAR_UNIT_KEY, 0))
    if horizontal is None and LINEAR_UNIT_SIZE_KEY in keys:
        horizontal = Unit(f"units of {keys[LINEAR_UNIT_SIZE_KEY]:g} m", 1000 * keys[LINEAR_UNIT_SIZE_KEY])
    crs_key = PROJECTED_CRS_KEY if horizontal or PROJECTED_CRS_KEY in keys else GEODETIC_CRS_KEY
    if crs_key in epsg_codes:
        crs_units = _get_crs_units(path, pyproj.CRS.from_epsg(keys[crs_key]), point)
        horizontal = horizontal or crs_units.horizontal
    vertical = epsg_units.get(keys.get(VERTICAL_UNIT_KEY, 0))
    # GeoTIFF 1.0 put datum and ellipsoid codes in this key. They state no unit.
    if vertical is None and str(keys.get(VERTICAL_CRS_KEY)) in pyproj.get_codes("EPSG", "VERTICAL_CRS", True):
        vertical = _get_crs_units(path, pyproj.CRS.from_epsg(keys[VERTICAL_CRS_KEY]), point).vertical
    return AxisUnits(horizontal, vertical)


def _select_unit(path: Path, candidates: list[Unit | None]) -> Unit | None:
    units = [unit for unit in candidates if unit is not None]
    for unit in units:
        if not 0 < unit.length_mm < np.inf:
            raise InputError(f"The CRS of {path} states a unit of {unit.length_mm:g} mm.")
        if not is_same_unit(unit.length_mm, units[0].length_mm):
            raise InputError(f"The CRS records of {path} state both {units[0].name} and {unit.name} for one axis.")
    return units[0] if units else None


def read_las_units(path: Path, header: Any, point: Float[np.ndarray, " 3"]) -> CloudUnits | None:
    """Return the units in a laspy `header`, or None if it states none. `point` is any point of the cloud."""
    import pyproj
    from laspy.vlrs.known import GeoDoubleParamsVlr, GeoKeyDirectoryVlr, WktCoordinateSystemVlr

    records = [*header.vlrs, *(header.evlrs or [])]
    doubles = [value.value for record in records if isinstance(record, GeoDoubleParamsVlr) for value in record.doubles]
    stated = []
    with reading(path, "a LAS file with a valid CRS", pyproj.exceptions.ProjError):
        for record in records:
            if isinstance(record, WktCoordinateSystemVlr) and record.string.strip("\0'\" \n"):
                stated.append(_get_crs_units(path, pyproj.CRS.from_wkt(record.string.strip("\0")), point))
            elif isinstance(record, GeoKeyDirectoryVlr):
                stated.append(_get_geotiff_units(path, record, doubles, point))
    horizontal = _select_unit(path, [units.horizontal for units in stated])
    vertical = _select_unit(path, [units.vertical for units in stated])
    if horizontal and vertical:
        name = horizontal.name if horizontal == vertical else f"{horizontal.name}, with z in {vertical.name}"
        return CloudUnits(horizontal.length_mm, vertical.length_mm, f"{name} (from its CRS)")
    unit = horizontal or vertical
    if unit is None:
        return None
    assumed_axes = "z" if horizontal else "x and y"
    return CloudUnits(unit.length_mm, unit.length_mm, f"{unit.name} (from its CRS; assumed for {assumed_axes})")
