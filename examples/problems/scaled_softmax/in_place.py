def run(x, scale):
    y = x * scale
    y.sub_(y.amax(-1, keepdim=True)).exp_()
    return y.div_(y.sum(-1, keepdim=True))
