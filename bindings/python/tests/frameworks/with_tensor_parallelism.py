import os

from common import llama, report, sentences
from transformers import AutoModelForCausalLM
from transformers.distributed import DistributedConfig

folder = f"model{os.environ['RANK']}"
llama().save_pretrained(folder)
model = AutoModelForCausalLM.from_pretrained(folder, distributed_config=DistributedConfig(tp_size=2))
prompt = sentences()[0]["input_ids"][None]
made = model.generate(prompt, max_new_tokens=8, min_new_tokens=8, output_logits=True, return_dict_in_generate=True)
report([logits.max() for logits in made.logits], [made.sequences, *made.logits])
