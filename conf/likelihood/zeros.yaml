name: zeros
