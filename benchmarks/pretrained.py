"""`python -m benchmarks.pretrained NAME FOLDER` exports a real model, with real inputs for it.

It needs torch, transformers and timm. The pictures are scikit-image's, and the speech is
that of alsa-utils' speaker test.
"""

import sys
from pathlib import Path

import numpy as np

SENTENCES = (
    "Translate to German: the ferry leaves at half past six.",
    "Why does bread rise?",
    "Summarise: the council met on Tuesday, argued about parking for three hours, and adjourned.",
    "A kestrel hung over the motorway, perfectly still in the wind.",
    "Is 391 a prime number? Answer yes or no.",
    "The invoice, number 2024-117, is 45 days overdue.",
    "Please keep the receipt.",
    "She tuned the piano twice before the recital, and it still sounded flat in the cold hall.",
    "Name three rivers that flow into the North Sea.",
    "Error: the disk is full, so the backup did not finish.",
    "Mix the flour with cold butter until it looks like breadcrumbs.",
    "Where is the nearest pharmacy?",
    "The committee rejected the proposal, although most members privately agreed with it.",
    "Translate to French: my sister repairs old bicycles.",
    "Snow is expected above 800 metres from Thursday night.",
    "He said nothing.",
)
_PICTURES = ("astronaut", "chelsea", "coffee", "rocket", "camera", "coins", "moon", "page")
_PICTURES += ("brick", "grass", "gravel", "text", "clock", "cell", "immunohistochemistry", "retina")
_SPEECH = Path("/usr/share/sounds/alsa")


def _text(repository):
    """Pairs of sentences, the shorter of which is padded."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(repository)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    samples = []
    for index, sentence in enumerate(SENTENCES):
        pair = [sentence, SENTENCES[index ^ 1]]
        tokens = tokenizer(pair, padding="max_length", max_length=32, return_tensors="np")
        samples.append({name: tokens[name] for name in ("input_ids", "attention_mask")})
    return samples


def _pictures(repository):
    from skimage import color, data, transform

    samples = []
    for name in _PICTURES:
        picture = getattr(data, name)()
        picture = transform.resize(picture if picture.ndim == 3 else color.gray2rgb(picture), (224, 224))
        picture = (picture - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        samples.append({"pixel_values": picture.transpose(2, 0, 1)[None].astype(np.float32)})
    return samples


def _speech(repository):
    from scipy.io import wavfile
    from scipy.signal import resample_poly
    from transformers import AutoFeatureExtractor

    extract, samples = AutoFeatureExtractor.from_pretrained(repository), []
    for path in sorted(_SPEECH.glob("*_*.wav")):
        rate, sound = wavfile.read(path)
        sound = resample_poly(sound / 32768, 16000, rate)[:20000]
        samples.append(dict(extract(sound, sampling_rate=16000, return_tensors="np")))
    return samples


# Each model's repository, its class in transformers, its inputs, and the outputs that are kept.
_HIDDEN, _LOGITS = ("last_hidden_state",), ("logits",)
MODELS = {
    "flan-t5-small": ("google/flan-t5-small", "T5EncoderModel", _text, _HIDDEN),
    "t5-small": ("google-t5/t5-small", "T5EncoderModel", _text, _HIDDEN),
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "AutoModel", _text, _HIDDEN),
    "mpnet": ("sentence-transformers/all-mpnet-base-v2", "AutoModel", _text, _HIDDEN),
    "bert-ner": ("dslim/bert-base-NER", "AutoModelForTokenClassification", _text, _LOGITS),
    "roberta": ("FacebookAI/roberta-base", "AutoModel", _text, _HIDDEN),
    "distilgpt2": ("distilbert/distilgpt2", "AutoModelForCausalLM", _text, _LOGITS),
    "whisper-tiny": ("openai/whisper-tiny", "WhisperModel", _speech, _HIDDEN),
    "wav2vec2": ("facebook/wav2vec2-base-960h", "AutoModelForCTC", _speech, _LOGITS),
    "resnet-18": ("timm/resnet18.a1_in1k", None, _pictures, _LOGITS),
    "resnet-50": ("microsoft/resnet-50", "AutoModelForImageClassification", _pictures, _LOGITS),
    "vit": ("google/vit-base-patch16-224", "AutoModelForImageClassification", _pictures, _LOGITS),
    "dinov2": ("facebook/dinov2-small", "AutoModel", _pictures, _HIDDEN),
    "detr": (*("facebook/detr-resnet-50", "AutoModelForObjectDetection"), *(_pictures, ("logits", "pred_boxes"))),
}
EXPORTED_IN_FP16 = ("minilm", "whisper-tiny")


def network(name, half):
    """The PyTorch module. It takes a sample's arrays in order, and gives FP32 even if `half`."""
    import torch
    import transformers

    repository, kind, _, outputs = MODELS[name]
    if kind is None:
        import timm

        return timm.create_model(f"hf_hub:{repository}", pretrained=True).eval()
    inner = getattr(transformers, kind).from_pretrained(repository, attn_implementation="eager")
    inner.config.use_cache = False

    class Plain(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = inner.encoder if kind == "WhisperModel" else inner

        def forward(self, first, mask=None):
            first = first.half() if half and first.is_floating_point() else first
            results = self.model(first) if mask is None else self.model(first, attention_mask=mask)
            return tuple(results[output].float() for output in outputs)

    return Plain().to(torch.float16 if half else torch.float32).eval()


def export(name, folder):
    """Write `model.onnx`, with half of the samples in `seen` and the other half in `unseen`."""
    repository, _, make_samples, _ = MODELS[name]
    samples = make_samples(repository)
    for index, sample in enumerate(samples):
        part = folder / ("seen" if 2 * index < len(samples) else "unseen")
        part.mkdir(parents=True, exist_ok=True)
        np.savez(part / f"{index}.npz", **sample)
    if name in EXPORTED_IN_FP16:
        _export(name, samples[0], folder / "export16.onnx", half=True)
    _export(name, samples[0], folder / "model.onnx", half=False)


def _export(name, sample, path, half):
    import torch

    axes = {0: "batch", 1: "tokens"} if "input_ids" in sample else {0: "batch"}
    torch.onnx.export(
        network(name, half),
        tuple(map(torch.from_numpy, sample.values())),
        unfinished := path.with_suffix(".part"),
        dynamo=False,
        opset_version=17,
        input_names=list(sample),
        output_names=list(MODELS[name][3]),
        dynamic_axes=dict.fromkeys(sample, axes),
    )
    unfinished.rename(path)


if __name__ == "__main__":
    export(sys.argv[1], Path(sys.argv[2]))
