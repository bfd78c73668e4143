"""A frozen, pretrained speech model as a signal's features: Whisper, or wav2vec 2.0 and its kin."""

from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn import functional

from crma.encoders import hub
from crma.encoders.backbones import loading
from crma.encoders.hub import HubModel
from crma.errors import CrmaError, import_extra
from crma.nn.signal.spectra import Fourier, Windows, masked_mean

RATE = 16_000  # of every such model
SHORTEST_PIECE, LONGEST_PIECE = RATE // 2, 10 * RATE
KINDS = ("whisper", "wav2vec2", "hubert", "wavlm")
WHISPER_RANGE = 8  # of its log-mel frames below their peak, in powers of ten


class SpeechEncoder(nn.Module):
    """The mean over time of a middle layer and a late one. A clip is heard in equal pieces."""

    bank: Tensor

    def __init__(self, model: HubModel, length: int) -> None:
        super().__init__()
        _, folder = hub.fetch(model)
        if (kind := hub.config(folder).get("model_type")) not in KINDS:
            raise CrmaError(
                f"{model.name} cannot encode sound here. Give a Whisper, wav2vec 2.0, HuBERT or "
                "WavLM model, such as openai/whisper-base."
            )
        transformers = import_extra("transformers", "speech")
        transformers.logging.disable_progress_bar()
        self.is_whisper = kind == "whisper"
        self.piece = -(-min(max(length, SHORTEST_PIECE), LONGEST_PIECE) // 320) * 320
        with loading(model.name, None):
            loaded = transformers.AutoModel.from_pretrained(
                folder, use_safetensors=True, dtype=torch.float32, attn_implementation="eager"
            )
            self.model = (loaded.encoder if self.is_whisper else loaded).requires_grad_(False)
            if self.is_whisper:
                front = transformers.AutoFeatureExtractor.from_pretrained(folder)
                self.fourier = Fourier(front.n_fft, front.hop_length)
                bank = torch.tensor(front.mel_filters * front.n_fft).float()
                self.register_buffer("bank", bank, persistent=False)
        self.eval()

    def forward(self, windows: Windows) -> Tensor:
        x, _, mask = windows
        x = x / (masked_mean(x * x, mask) + 1e-10).sqrt()
        n_pieces = -(-x.shape[2] // self.piece)
        x, mask = (functional.pad(y, (0, n_pieces * self.piece - y.shape[2])) for y in (x, mask))
        pieces = x.reshape(-1, self.piece)
        states = self._whisper(pieces) if self.is_whisper else self._wav2vec(pieces)
        kept = torch.cat([states[len(states) // 2], states[-1]], 2)
        step = self.piece // kept.shape[1]
        mask = mask.reshape(-1, self.piece)[:, ::step][:, : kept.shape[1]]
        n_frames = n_pieces * kept.shape[1]
        kept = kept.reshape(-1, n_frames, kept.shape[2]).transpose(1, 2)
        return masked_mean(kept, mask.reshape(-1, 1, n_frames))[..., 0]

    def _wav2vec(self, pieces: Tensor) -> list[Tensor]:
        states = self.model(pieces, output_hidden_states=True).hidden_states
        return [*states[: len(states) * 3 // 4 + 1]]  # The last layers mostly spell.

    def _whisper(self, pieces: Tensor) -> list[Tensor]:
        """Its own `forward` would pad every piece to 30 seconds."""
        fourier, encoder = self.fourier, self.model
        z = fourier(0.1 * pieces[:, None], fourier.size // 2, self.piece // fourier.hop)
        mel = (z.square().sum(3)[:, 0] @ self.bank).clamp_min(1e-10).log10().transpose(1, 2)
        mel = mel.maximum(mel.amax((1, 2), keepdim=True) - WHISPER_RANGE) / 4 + 1
        x = functional.gelu(encoder.conv2(functional.gelu(encoder.conv1(mel)))).transpose(1, 2)
        states = [x + encoder.embed_positions.weight[: x.shape[1]]]
        for layer in encoder.layers:
            states.append(layer(states[-1], None))
        return [*states[:-1], encoder.layer_norm(states[-1])]


@lru_cache(maxsize=1)
def load(model: HubModel, length: int) -> SpeechEncoder:
    return SpeechEncoder(model, length)
