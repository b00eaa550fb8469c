import ctypes
import struct

import laspy
import numpy as np
import pye57
import pyproj
import pytest
from hypothesis import given
from hypothesis import strategies as st
from laspy.vlrs.known import GeoDoubleParamsVlr, GeoKeyDirectoryVlr, GeoKeyEntryStruct, WktCoordinateSystemVlr
from pypcd4 import Encoding, PointCloud

from trainer.errors import InputError
from trainer.io.clouds import Cloud, DroppedPoints, read_cloud, read_cloud_file, write_ply

POINTS = np.random.default_rng(0).uniform(-900, 900, (40, 3)).round(3)
COLORS = np.arange(120, dtype=np.uint8).reshape(40, 3)
US_FOOT_MM = 1200_000 / 3937
PLACEHOLDER_WKT = (
    'PROJCS["site",GEOGCS["g",DATUM["d",SPHEROID["s",6378137,298]],UNIT["degree",0.01745329]],'
    'PROJECTION["Lambert_Conformal_Conic_2SP"],UNIT["foot",0.3048]]'
)


def write_las(path, points=POINTS, point_format=6, records=(), withheld_count=0):
    header = laspy.LasHeader(point_format=point_format)
    header.scales = [0.001] * 3
    header.offsets = points[0].round()
    las = laspy.LasData(header)
    las.xyz = points
    las.withheld = np.arange(len(points)) < withheld_count
    las.vlrs.extend(records)
    las.write(path)
    return path


def create_wkt(crs, version="WKT1_GDAL"):
    return [WktCoordinateSystemVlr(pyproj.CRS(crs).to_wkt(version))]


def create_geo_keys(keys):
    directory = GeoKeyDirectoryVlr()
    parameters = GeoDoubleParamsVlr()
    parameters.doubles = [ctypes.c_double(value) for value in keys.values() if isinstance(value, float)]
    directory.geo_keys = [
        GeoKeyEntryStruct(key, 34736, 1, 0) if isinstance(value, float) else GeoKeyEntryStruct(key, 0, 1, value)
        for key, value in keys.items()
    ]
    return [directory, parameters]


@given(
    separator=st.sampled_from([" ", "\t", ";", ",", ", "]),
    has_decimal_comma=st.booleans(),
    title=st.sampled_from(["", "40\n", "Scan 7 of 12 on 2027-01-08\n\n", "# origin 1 2 3\n", 'Pipe 24"\n']),
    layout=st.sampled_from(
        [
            ([], "xyz"),
            ([], "xyzi"),
            (["intensity", "Z", "X", "Y"], "izxy"),
            (["# x", "y", "z", "intensity"], "xyzi"),
            (["//X", "Y", "Z"], "xyz"),
            (["Point", "Easting", "Northing", "Elevation"], "nxyz"),
            (["P", "N", "E", "Z", "D"], "nyxzd"),
        ]
    ),
    newline=st.sampled_from(["\n", "\r\n", "\n\n"]),
)
def test_text_layouts_give_the_same_points(tmp_path_factory, separator, has_decimal_comma, title, layout, newline):
    header, order = layout
    records = [{"x": x, "y": y, "z": z, "i": 9, "n": index, "d": "wall"} for index, (x, y, z) in enumerate(POINTS)]
    text = newline.join(separator.join(map(str, row)) for row in [header, *(map(r.get, order) for r in records)])
    path = tmp_path_factory.mktemp("cloud") / "cloud.XYZ"
    path.write_text(title + (text.replace(".", ",") if has_decimal_comma and "," not in separator else text) + "\n\n")
    np.testing.assert_allclose(read_cloud(path).points, POINTS)


@pytest.mark.parametrize(
    ("header", "expected_mm"),
    [("X (m) Y (m) Z (m)", [1000] * 3), ("x_ft y_ft z_m", [304.8, 304.8, 1000]), ("x y z", [1] * 3)],
)
def test_text_header_states_units(tmp_path, header, expected_mm):
    np.savetxt(tmp_path / "cloud.txt", POINTS, header=header)
    np.testing.assert_allclose(read_cloud_file(tmp_path / "cloud.txt").resolve_units(None).scale_mm, expected_mm)


@pytest.mark.parametrize(
    ("header", "cause"), [("", "point numbers"), ("id,lat,lon,height", "latitudes"), ("id,x,y,value", "no z column")]
)
def test_ambiguous_text_columns_are_refused(tmp_path, header, cause):
    np.savetxt(tmp_path / "cloud.csv", np.column_stack([np.arange(40), POINTS]), delimiter=",", header=header)
    with pytest.raises(InputError, match=cause):
        read_cloud(tmp_path / "cloud.csv")


def test_a_damaged_first_row_is_not_skipped_as_a_title(tmp_path):
    (path := tmp_path / "cloud.csv").write_text(",2,3\n4,5,6\n")
    assert read_cloud_file(path).dropped.non_finite == 1
    for cell, cause in (("about 1", "about 1"), ("#DIV/0!", "Line 1")):
        path.write_text(f"{cell},2,3\n4,5,6\n")
        with pytest.raises(InputError, match=cause):
            read_cloud_file(path)


def test_every_dropped_point_is_counted(tmp_path):
    np.savetxt(tmp_path / "scan.xyz", np.vstack([np.full((3, 3), np.nan), POINTS, np.zeros((5, 3))]))
    scan = read_cloud_file(tmp_path / "scan.xyz")
    assert scan.dropped == DroppedPoints(non_finite=3, no_return=5)
    np.testing.assert_allclose(scan.cloud.points, POINTS)
    np.savetxt(tmp_path / "origin.xyz", np.vstack([POINTS, np.zeros((1, 3))]))
    assert len(read_cloud_file(tmp_path / "origin.xyz").cloud) == 41


@pytest.mark.parametrize("point_format", [2, 6])
def test_withheld_points_are_dropped_and_counted(tmp_path, point_format):
    scan = read_cloud_file(write_las(tmp_path / "scan.laz", point_format=point_format, withheld_count=7))
    assert scan.dropped.describe() == "7 withheld points"
    np.testing.assert_allclose(scan.cloud.points, POINTS[7:], atol=1e-6)


@pytest.mark.parametrize(
    ("records", "horizontal_mm", "vertical_mm"),
    [
        (create_wkt("EPSG:2263"), US_FOOT_MM, US_FOOT_MM),
        (create_wkt("EPSG:2263+5703"), US_FOOT_MM, 1000),
        (create_wkt("EPSG:32632+8228", "WKT2_2019"), 1000, 304.8),
        ([WktCoordinateSystemVlr('LOCAL_CS["mine",LOCAL_DATUM["mine",0],UNIT["foot",0.3048]]')], 304.8, 304.8),
        ([WktCoordinateSystemVlr(PLACEHOLDER_WKT)], 304.8, 304.8),
        (create_geo_keys({3072: 2263}), US_FOOT_MM, US_FOOT_MM),
        (create_geo_keys({3072: 32632, 4096: 6360}), 1000, US_FOOT_MM),
        (create_geo_keys({3072: 32632, 3076: 9002, 4096: 5103, 4099: 9001}), 304.8, 1000),
        (create_geo_keys({2048: 4326, 3072: 32767, 3076: 32767, 3077: 0.01}), 10, 10),
    ],
)
def test_las_crs_gives_the_default_unit_and_refuses_another(tmp_path, records, horizontal_mm, vertical_mm):
    scan = read_cloud_file(write_las(tmp_path / "scan.las", records=records))
    np.testing.assert_allclose(scan.resolve_units(None).scale_mm, [horizontal_mm, horizontal_mm, vertical_mm])
    assert scan.resolve_units({10: "cm", 305: "ft", 1000: "m"}[round(horizontal_mm)]) == scan.stated_units
    with pytest.raises(InputError, match="--units mm contradicts"):
        scan.resolve_units("mm")


@pytest.mark.parametrize(
    ("records", "cause"),
    [
        (create_wkt("EPSG:4326"), "geographic"),
        (create_geo_keys({1024: 2, 2048: 4326}), "geographic"),
        (create_wkt("EPSG:3857"), "distorts lengths by 4"),
        (create_geo_keys({3072: 3857}), "distorts lengths by 4"),
        (create_wkt("EPSG:32632") + create_geo_keys({3076: 9002}), "both metre and foot"),
        ([WktCoordinateSystemVlr("PROJCS[")], "valid CRS"),
    ],
)
def test_las_crs_without_true_lengths_is_refused(tmp_path, records, cause):
    with pytest.raises(InputError, match=cause):
        read_cloud_file(write_las(tmp_path / "scan.las", POINTS + [5e5, 6e6, 0], records=records))


@pytest.mark.parametrize(("name", "point_format"), [("a.las", 0), ("a.las", 6), ("a.laz", 3), ("a.laz", 6)])
@pytest.mark.parametrize("false_count", [0, 30_000, 50_000, 50_990, 51_010, 150_000_000, 4_000_000_000])
def test_false_las_point_count_is_refused(tmp_path, name, point_format, false_count):
    points = np.random.default_rng(1).uniform(-1, 1, (51_000, 3))
    path = write_las(tmp_path / name, points, point_format)
    assert len(read_cloud(path)) == len(points)
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, 247 if point_format >= 6 else 107, false_count)
    path.write_bytes(data)
    with pytest.raises(InputError, match="point"):
        read_cloud(path)


@pytest.mark.parametrize("encoding", [Encoding.ASCII, Encoding.BINARY, Encoding.BINARY_COMPRESSED])
def test_double_pcd_keeps_its_precision_and_point_count(tmp_path, encoding):
    path = tmp_path / "scan.pcd"
    PointCloud.from_points(POINTS + 5e6, ("x", "y", "z"), (np.float64,) * 3).save(path, encoding)
    np.testing.assert_allclose(read_cloud(path).points - 5e6, POINTS, atol=1e-6)
    path.write_bytes(path.read_bytes().replace(b"POINTS 40", b"POINTS 30"))
    with pytest.raises(InputError, match="holds 40 points"):
        read_cloud(path)


def test_e57_scans_are_posed_merged_and_in_meters(tmp_path):
    fields = dict(zip(("cartesianX", "cartesianY", "cartesianZ"), POINTS.T.copy(), strict=True))
    fields |= dict(zip(("colorRed", "colorGreen", "colorBlue"), COLORS.T.copy(), strict=True))
    with pye57.E57(str(tmp_path / "scan.e57"), "w") as file:
        file.write_scan_raw(fields | {"cartesianInvalidState": 2 * (np.arange(40) < 4).astype(np.int8)})
        file.write_scan_raw(fields, rotation=np.sqrt([0.5, 0, 0, 0.5]), translation=np.array([5e5, 6e6, 10]))
    scan = read_cloud_file(tmp_path / "scan.e57")
    posed = POINTS[:, [1, 0, 2]] * [-1, 1, 1] + [5e5, 6e6, 10]
    np.testing.assert_allclose(scan.cloud.points, np.vstack([POINTS[4:], posed]), rtol=0, atol=1e-3)
    assert (scan.cloud.colours[36:] == COLORS).all()
    assert scan.dropped == DroppedPoints(no_return=4)
    assert scan.resolve_units(None).horizontal_mm == 1000
    (tmp_path / "short.e57").write_bytes((tmp_path / "scan.e57").read_bytes()[:2000])
    with pytest.raises(InputError, match="E57"):
        read_cloud(tmp_path / "short.e57")


@pytest.mark.parametrize("name", ["a.ply", "ascii.ply", "a.pcd", "ascii.pcd", "compressed.pcd", "a.las", "a.laz"])
def test_clouds_from_other_programs_are_read_unless_truncated(tmp_path, name):
    import open3d

    path = tmp_path / name
    if ".la" in name:
        write_las(path, point_format=2)
    else:
        cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(POINTS))
        cloud.colors = open3d.utility.Vector3dVector(COLORS / 255)
        open3d.io.write_point_cloud(str(path), cloud, write_ascii="ascii" in name, compressed="compressed" in name)
        assert (read_cloud(path).colours == COLORS).all()
    np.testing.assert_allclose(read_cloud(path).points, POINTS, atol=0.006)
    data = path.read_bytes()
    path.write_bytes(data[: -len(data) // 4])
    with pytest.raises(InputError):
        read_cloud(path)


def test_our_ply_keeps_comments_and_opens_in_open3d(tmp_path):
    import open3d

    comments = ('origin {"element": "end_header", "property": 1}', "second")
    write_ply(tmp_path / "mesh.ply", Cloud(POINTS + 1e7, COLORS), np.array([[0, 1, 2], [3, 4, 39]]), comments)
    mesh = open3d.io.read_triangle_mesh(str(tmp_path / "mesh.ply"))
    np.testing.assert_allclose(np.asarray(mesh.vertices) - 1e7, POINTS, atol=1e-6)
    np.testing.assert_allclose(np.asarray(mesh.vertex_colors) * 255, COLORS)
    assert np.asarray(mesh.triangles).tolist() == [[0, 1, 2], [3, 4, 39]]
    scan = read_cloud_file(tmp_path / "mesh.ply")
    assert (scan.comments, scan.face_count) == (comments, 2)
