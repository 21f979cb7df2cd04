import sys

import deepspeed
import torch
from common import BATCH, llama, report, sentences

model = llama()
config = {
    "train_micro_batch_size_per_gpu": BATCH,
    "gradient_clipping": 1.0,
    "zero_optimization": {"stage": int(sys.argv[1])},
}
engine, _, loader, _ = deepspeed.initialize(
    model=model, optimizer=torch.optim.AdamW(model.parameters()), training_data=sentences(), config=config
)
losses = []
for batch in loader:
    loss = engine(**batch).loss
    engine.backward(loss)
    engine.step()
    losses.append(loss.detach())
with deepspeed.zero.GatheredParameters(list(model.parameters())):
    report(losses, model.parameters())
