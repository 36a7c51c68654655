"""Instance labels, training, resuming and export of the teacher and the students."""

import dataclasses

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from salstream.models.onnx_session import onnxruntime
from tests.support import scenes

torch = pytest.importorskip("torch")
onnx = pytest.importorskip("onnx")

from training.distillation import instance_labeling, losses, optimization, recipe, records  # noqa: E402
from training.distillation.datasets import read_dataset  # noqa: E402
from training.distillation.export import InferenceWrapper, export_network  # noqa: E402
from training.distillation.teacher_labeling import label_with_teacher  # noqa: E402
from training.distillation.training_set import FINE_SIDE, SUBJECT, Flag, TrainingSet  # noqa: E402


def encode_labels(source, truth, masks, center_boxes):
    """Return the person plane and the coarse planes, for detections of one person each."""
    scores = np.tile([0.99, 0, 0], (len(center_boxes), 1))
    detections = instance_labeling.select_detections(scores, np.reshape(center_boxes, (-1, 4)))
    masks = np.reshape(masks, (-1, FINE_SIDE, FINE_SIDE)).astype(np.uint8)
    return instance_labeling.encode_labels(source, truth, detections, masks)


def draw_disk(radius):
    center = FINE_SIDE // 2, FINE_SIDE // 2
    return cv2.circle(np.zeros((FINE_SIDE, FINE_SIDE), np.uint8), center, radius, 255, cv2.FILLED)


@pytest.fixture
def dataset(tmp_path):
    [(cup, cup_mask)] = scenes.generate_crossing_frames(1, 1, size=(200, 180))
    person_mask = np.zeros(cup_mask.shape, bool)
    person_mask[60:, 60:140] = True
    room = scenes.generate_empty_frames(0.1, "brick")[0]
    items = [
        records.create_record("duts", cup, mask=cup_mask),
        records.create_record("duts", cup, mask=cup_mask, is_validation=True),
        records.create_record(
            "people", np.where(person_mask[..., None], 255 - cup, cup), mask=person_mask
        ),
        records.create_record("rooms", room, mask=np.zeros(room.shape[:2], bool)),
        records.create_record("coco", cup),
    ]
    truths = (instance_labeling.decode_for_labeling(item)[1] for item in items)
    labels = [
        encode_labels(i.source, truth, [], []) for i, truth in zip(items, truths, strict=True)
    ]
    records.write_list(shard := tmp_path / "00.records", items)
    records.write_list(shard.with_suffix(".instances"), labels)
    return TrainingSet([shard], tmp_path / "decoded", torch.device("cpu"))


def test_validation_images_are_flagged_and_copied(tmp_path):
    for index, (image, mask) in enumerate(scenes.generate_crossing_frames(2, 3)):
        for name, plane in (("images", image), ("masks", mask * np.uint8(255))):
            (tmp_path / "cups" / name).mkdir(parents=True, exist_ok=True)
            cv2.imwrite(tmp_path / "cups" / name / f"{index}.png", plane)
    items = read_dataset(tmp_path / "cups", tmp_path / "held-out")
    assert [index for index, item in enumerate(items) if item.is_validation] == [0, 3]
    assert sorted(path.stem for path in tmp_path.glob("held-out/cups/masks/*")) == ["0", "3"]


@pytest.mark.parametrize("is_inverted", [False, True])
def test_inverted_segmenter_mask_becomes_uncertain_instead_of_a_person(is_inverted):
    disk = draw_disk(FINE_SIDE // 4)
    labels = encode_labels("coco", 0 * disk, [255 - disk if is_inverted else disk], [[0.5] * 4])
    person, coarse = (records.decode_image(data, cv2.IMREAD_UNCHANGED) for data in labels)
    np.testing.assert_array_equal(person, disk * (not is_inverted))
    assert coarse[64, 64, 2] == (0 if is_inverted else 255)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(arrays(np.int64, (6, 9), elements=st.integers(0, 3)))
def test_instance_targets_decode_to_bounding_boxes(instances):
    targets = losses.compute_instance_targets(torch.from_numpy(instances[None]))
    offsets, sizes, weights = (target[0].numpy() for target in targets)
    np.testing.assert_array_equal(weights[0] > 0, instances > 0)
    for row, column in np.argwhere(instances):
        size = sizes[:, row, column]
        corner = np.add((column, row), offsets[:, row, column]) - (size - 1) / 2
        mask = (instances == instances[row, column]).view(np.uint8)
        assert (*corner, *size) == cv2.boundingRect(mask)


def test_training_resumes_from_its_state(dataset, tmp_path):
    small = dataclasses.replace(optimization.HYPERPARAMETERS["fused"], sizes=((64, 48),))
    output, step_counts, states = tmp_path / "fused.safetensors", [], []
    for duration_seconds in (0.01, 0.01, 1):
        network = recipe.create_network("fused")
        elapsed = torch.load(output.with_suffix(".state"))[3] if duration_seconds == 1 else 0
        optimization.train_network(network, dataset, small, elapsed + duration_seconds, output)
        step_counts.append(torch.load(output.with_suffix(".state"))[2])
        states.append(network.coarse_head.weight.detach().clone())
    assert step_counts[0] == step_counts[1] < step_counts[2]
    assert torch.equal(states[0], states[1])
    assert not torch.equal(states[1], states[2])


def test_teacher_fills_only_missing_subject_labels(dataset):
    before = dataset.fine[:, SUBJECT].clone()
    label_with_teacher(recipe.create_network(recipe.TEACHER), dataset)
    is_changed = (dataset.fine[:, SUBJECT] != before).flatten(1).any(1)
    assert is_changed.tolist() == (dataset.sources == "coco").tolist()
    assert dataset.flags[:, Flag.IS_TEACHER_LABELED].all()
    assert dataset.features.flatten(1).any(1).all()


@pytest.mark.parametrize(
    ("name", "tolerance"), [("fused", 0.1), ("semantic", 0.2), ("precise", 1e-4)]
)
def test_exported_graph_matches_the_network_without_storing_the_encoder(name, tolerance, tmp_path):
    torch.manual_seed(0)
    network, tensors = recipe.create_network(name).eval(), recipe.load_encoder_tensors(name)
    for key, parameter in network.named_parameters():
        if key.endswith("adapted.up"):
            torch.nn.init.normal_(parameter, std=0.005)
    [(image, _)] = scenes.generate_crossing_frames(1, 1, size=(112, 80))
    with torch.no_grad():
        expected = InferenceWrapper(network)(torch.from_numpy(image[None]))
    export_network(network, path := tmp_path / "graph.onnx", None if name == "precise" else [image])
    initializers = onnx.load(path, load_external_data=False).graph.initializer
    external = {
        tensor.name: tensors[tensor.name] for tensor in initializers if tensor.data_location
    }
    assert bool(external) == bool(tensors)
    graph = path.read_bytes()
    assert not any(t.numpy().tobytes()[:64] in graph for t in external.values() if t.ndim > 1)
    options = onnxruntime.SessionOptions()
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(t.numpy()) for t in external.values()]
    options.add_external_initializers(list(external), values)
    outputs = onnxruntime.InferenceSession(graph, options).run(None, {"image": image[None]})
    for actual, reference in zip(outputs, expected, strict=True):
        assert np.abs(actual - reference.numpy()).mean() < tolerance * reference.abs().mean()
