shared: {}
engines: {vllm: {}, sglang: {}, trtllm: {}, atom: {}}
