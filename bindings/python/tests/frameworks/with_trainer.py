from common import BATCH, llama, report, sentences
from transformers import Trainer, TrainingArguments

arguments = TrainingArguments(
    "output", per_device_train_batch_size=BATCH, num_train_epochs=1, logging_steps=1, use_cpu=True, report_to="none"
)
trainer = Trainer(llama(), arguments, train_dataset=sentences(), eval_dataset=sentences())
trainer.train()
losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
report([*losses, trainer.evaluate()["eval_loss"]], trainer.model.parameters())
