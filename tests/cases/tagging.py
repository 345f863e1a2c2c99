"""The CRF, CTC, and scores of predicted sequences."""

import numpy as np
from casebook import Case, Lod, Scenario, floats, ints

from cases.sequence import GAPS, LENGTHS, column, ragged, rows, train

CRF = ("LogLikelihood", "Alpha", "EmissionExps", "TransitionExps")
SCORES = ("Precision", "Recall", "F1-Score", "NumInferChunks", "NumLabelChunks", "NumCorrectChunks")
PADDED = {"Emission": floats(3, 4, 3), "Transition": floats(5, 3), "Length": np.array([4, 0, 2]), "probe_lod": False}
CTC_LABELS = Lod(column(1, 1, 2, 3, 1, 3, dtype="int32"), [3, 1, 2])


def chunks(scheme, tags, **options):
    rng = np.random.RandomState(tags)
    labels = rng.randint(0, 2 * tags + 1, (60, 1))
    guesses = np.where(rng.rand(60, 1) < 0.8, labels, rng.randint(0, 2 * tags + 1, (60, 1)))
    inputs = {"Inference": Lod(guesses, [25, 0, 5, 30]), "Label": Lod(labels, [25, 0, 5, 30])}
    return Case("chunk_eval", scheme, SCORES, chunk_scheme=scheme, num_chunk_types=2, **inputs, **options)


def tagger(fluid, padded):
    layers = fluid.layers
    batch, level = ([None, 4], 0) if padded else ([None], 1)
    x, tags = fluid.data("x", [*batch, 2], lod_level=level), fluid.data("tags", [*batch, 1], "int64", lod_level=level)
    length = fluid.data("length", [None], "int64") if padded else None
    emission = layers.fc(x, 5, num_flatten_dims=len(batch))
    loss = layers.mean(layers.linear_chain_crf(emission, tags, fluid.ParamAttr("moves"), length))
    path = layers.crf_decoding(emission, fluid.ParamAttr("moves"), length=length)
    scores = layers.chunk_eval(path, layers.squeeze(tags, [2]) if padded else tags, "IOB", 2, seq_length=length)
    shape = (3, 4) if padded else (8,)
    feed = {"x": np.random.uniform(-2, 2, (*shape, 2)).astype("float32"), "tags": np.random.randint(0, 5, (*shape, 1))}
    feed = dict(feed, length=np.array(LENGTHS)) if padded else {k: ragged(fluid, v, LENGTHS) for k, v in feed.items()}
    return train(fluid, loss, feed, [path, *scores])


def recognizer(fluid):
    layers = fluid.layers
    x, text = fluid.data("x", [None, 3], lod_level=1), fluid.data("text", [None, 1], "int32", lod_level=1)
    logits = layers.fc(x, 4)
    loss = layers.mean(layers.warpctc(logits, text, blank=3, norm_by_times=True))
    decoded = layers.ctc_greedy_decoder(logits, 3)
    distances = layers.edit_distance(decoded, layers.cast(text, "int64"), ignored_tokens=[0])
    padded, length = layers.sequence_pad(logits, layers.fill_constant([1], "float32", 0), 7)
    fetches = [decoded, *distances, *layers.ctc_greedy_decoder(padded, 3, length, padding_value=9)]
    feed = {
        "x": ragged(fluid, np.random.uniform(-2, 2, (11, 3)).astype("float32"), [7, 4]),
        "text": ragged(fluid, column(1, 0, 2, 2, 1, dtype="int32"), [3, 2]),
    }
    return train(fluid, loss, feed, fetches)


CASES = [
    Case(
        "linear_chain_crf",
        "lod",
        CRF,
        Emission=rows(3, lengths=GAPS),
        Transition=floats(5, 3),
        Label=Lod(ints(3, 8, 1), GAPS),
    ),
    Case("linear_chain_crf", "padded", CRF, Label=ints(3, 3, 4), **PADDED),
    Case("crf_decoding", "lod", "ViterbiPath", Emission=rows(4, lengths=[6, 0, 1, 9]), Transition=floats(6, 4)),
    Case(
        "crf_decoding",
        "checked",
        "ViterbiPath",
        Emission=rows(2),
        Transition=floats(4, 2),
        Label=Lod(ints(2, 8, 1), LENGTHS),
    ),
    Case("crf_decoding", "many_tags", "ViterbiPath", Emission=rows(19), Transition=floats(21, 19)),
    Case("crf_decoding", "padded", "ViterbiPath", **PADDED),
    Case("crf_decoding", "padded_checked", "ViterbiPath", Label=ints(2, 3, 4), **PADDED),
    Case("warpctc", "lod", "Loss", Logits=rows(4, lengths=[5, 2, 3]), Label=CTC_LABELS),
    Case(
        "warpctc", "too_short", "Loss", Logits=rows(5, lengths=[3, 2, 4]), Label=CTC_LABELS, blank=4, norm_by_times=True
    ),
    Case(
        "warpctc",
        "padded",
        "Loss",
        Logits=floats(5, 3, 4),
        Label=ints(4, 3, 2, low=1, dtype="int32"),
        LogitsLength=np.array([5, 3, 2]),
        LabelLength=np.array([2, 1, 0]),
        norm_by_times=True,
        probe_lod=False,
    ),
    Case("ctc_align", "merged", "Output", Input=Lod(column(1, 1, 0, 1, 2, 2, 2, 0, 0), [5, 2, 2])),
    Case("ctc_align", "unmerged", "Output", Input=Lod(column(1, 1, 0, 2, 2), [3, 2]), merge_repeated=False, blank=2),
    Case("ctc_align", "all_blank", "Output", Input=Lod(column(0, 0, 0), [1, 2])),
    Case(
        "ctc_align",
        "padded",
        ("Output", "OutputLength"),
        Input=ints(3, 3, 6),
        InputLength=column(6, 0, 4),
        padding_value=7,
        probe_lod=False,
    ),
    Case(
        "edit_distance",
        "lod",
        ("Out", "SequenceNum"),
        Hyps=Lod(ints(3, 20, 1), [9, 0, 4, 7, 0]),
        Refs=Lod(ints(3, 21, 1), [6, 3, 12, 0, 0]),
    ),
    Case(
        "edit_distance",
        "padded",
        ("Out", "SequenceNum"),
        Hyps=ints(3, 3, 6),
        Refs=ints(3, 3, 5),
        HypsLength=np.array([6, 2, 4]),
        RefsLength=np.array([3, 5, 4]),
        normalized=True,
    ),
    chunks("IOB", 2),
    chunks("IOE", 2),
    chunks("IOBES", 4, excluded_chunk_types=[1]),
    chunks("plain", 1),
    Scenario(tagger, "lod", padded=False),
    Scenario(tagger, "padded", padded=True),
    Scenario(recognizer),
]
